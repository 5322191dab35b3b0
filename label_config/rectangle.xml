<View>
  <Style>.report { display: block !important; max-height: 76px; overflow-y: auto; }</Style>
  <RectangleLabels name="label" toName="image" strokeWidth="3">
    <Label value="Person" background="#E6194B" hint="Include what the person carries."/>
    <Label value="Car" background="#2F6FED"/>
  </RectangleLabels>
  <!-- visibleWhen keeps InsightSeg's report out of annotations and exports; the style shows it all the same. -->
  <View className="report" visibleWhen="choice-selected">
    <TextArea name="insightseg" toName="image" maxSubmissions="0"/>
  </View>
  <Image name="image" value="$image" zoom="true" zoomControl="true" maxHeight="calc(100vh - 330px)"/>
  <KeyPoint name="click" toName="image" smartOnly="true" strokeWidth="8" opacity="1" fillColor="#00A6FF" strokeColor="#FFFFFF"/>
  <TextArea name="why" toName="image" perRegion="true" rows="1" placeholder="Why did you change this region? (optional)"/>
</View>
